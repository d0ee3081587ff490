<!-- A 250 g quadrotor, 18 cm between opposite motors. Each motor gives up to 1.4 N, with a lag. -->
<mujoco model="quadrotor">
  <option timestep="0.005" integrator="implicitfast" density="1.2" viscosity="1.8e-5">
    <flag contact="disable"/>
  </option>

  <default>
    <geom density="0"/>
    <site type="cylinder" size="0.035 0.001" rgba="0.2 0.5 0.9 0.7"/>
    <general ctrlrange="0 1" dyntype="filterexact" dynprm="0.04" gainprm="1.4"/>
  </default>

  <worldbody>
    <light pos="0 0 4"/>
    <camera name="side" pos="0 -2.2 1.9" xyaxes="1 0 0 0 0.38 0.92"/>
    <geom name="floor" type="plane" size="3 3 0.1" rgba="0.8 0.8 0.8 1"/>
    <site name="target" type="sphere" size="0.015" pos="0 0 1" rgba="0.9 0.2 0.1 1"/>
    <body name="drone" pos="0 0 1">
      <freejoint/>
      <inertial pos="0 0 0" mass="0.25" diaginertia="6e-4 6e-4 1.1e-3"/>
      <geom type="box" size="0.025 0.025 0.01" rgba="0.1 0.1 0.1 1"/>
      <geom type="capsule" size="0.004" fromto="0.064 0.064 0 -0.064 -0.064 0"/>
      <geom type="capsule" size="0.004" fromto="0.064 -0.064 0 -0.064 0.064 0"/>
      <site name="front_left" pos="0.064 0.064 0.01"/>
      <site name="front_right" pos="0.064 -0.064 0.01"/>
      <site name="rear_right" pos="-0.064 -0.064 0.01"/>
      <site name="rear_left" pos="-0.064 0.064 0.01"/>
    </body>
  </worldbody>

  <!-- A rotor's drag turns the body against its spin. -->
  <actuator>
    <general site="front_left" gear="0 0 1 0 0 0.015"/>
    <general site="front_right" gear="0 0 1 0 0 -0.015"/>
    <general site="rear_right" gear="0 0 1 0 0 0.015"/>
    <general site="rear_left" gear="0 0 1 0 0 -0.015"/>
  </actuator>
</mujoco>
